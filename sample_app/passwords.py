"""Salted scrypt hashes."""

import hashlib
import hmac
import secrets


def hash_password(password: str, salt: str | None = None) -> str:
    salt = salt or secrets.token_hex(16)
    digest = hashlib.scrypt(password.encode(errors="surrogatepass"), salt=salt.encode(), n=2**14, r=8, p=1)
    return f"{salt}${digest.hex()}"


def is_right_password(password: str, stored_hash: str | None) -> bool:
    """Takes as long for an unknown user, who has no hash, as for a known one."""
    stored_hash = stored_hash or ""
    return hmac.compare_digest(hash_password(password, salt=stored_hash.partition("$")[0]), stored_hash)
