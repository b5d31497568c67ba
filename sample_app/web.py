"""The HTTP side: log in, and read back what followed."""

from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from jmsframework import JmsApplication, JmsError
from jmsframework.console import create_console
from sample_app import database
from sample_app.container import Services
from sample_app.events import LoginEvent
from sample_app.jobs import entries_of


class Credentials(BaseModel):
    username: str = Field(max_length=100)
    password: str = Field(max_length=1000)


def create_api(services: Services, jms: JmsApplication) -> FastAPI:
    api = FastAPI(title="Login service")
    api.mount("/console", create_console(jms))

    def current_login(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> LoginEvent:
        if login := services.logins().find(bearer.credentials):
            return login
        raise HTTPException(401, "That token is unknown or has expired. Log in again.")

    @api.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return FileResponse(Path(__file__).with_name("login.html"))

    @api.post("/login")
    def log_in(credentials: Credentials, request: Request) -> dict[str, str]:
        address = request.client.host if request.client else "unknown"
        if token := services.logins().log_in(credentials.username, credentials.password, address):
            return {"token": token}
        raise HTTPException(401, "Wrong user name or password.")

    @api.get("/me/points")
    def points(login: Annotated[LoginEvent, Depends(current_login)]) -> dict[str, Any]:
        entries = entries_of(services.engine(), database.points, login.username)
        return {"total": sum(entry["amount"] for entry in entries), "entries": entries}

    @api.get("/me/sms")
    def sms(login: Annotated[LoginEvent, Depends(current_login)]) -> list[dict[str, Any]]:
        return entries_of(services.engine(), database.sent_sms, login.username)

    @api.get("/me/sms/failure")
    def sms_failure(login: Annotated[LoginEvent, Depends(current_login)]) -> str | None:
        """Why the last try for this login failed, or null if it did not."""
        failures = entries_of(services.engine(), database.failed_sms, login.username)
        return next((each["text"] for each in failures if each["login_id"] == login.login_id), None)

    @api.get("/me/audit")
    def audit(login: Annotated[LoginEvent, Depends(current_login)]) -> list[dict[str, Any]]:
        return entries_of(services.engine(), database.audit_log, login.username)

    @api.post("/me/sms/resend", status_code=202)
    def resend_sms(login: Annotated[LoginEvent, Depends(current_login)]) -> None:
        try:
            services.logins().resend_sms(login)
        except JmsError as error:
            raise HTTPException(503, "The SMS cannot be sent just now. Try again later.") from error

    @api.get("/health")
    def health() -> JSONResponse:
        status = jms.health().status
        return JSONResponse({"status": status}, 200 if status == "UP" else 503)

    return api
