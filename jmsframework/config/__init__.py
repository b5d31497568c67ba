"""Settings under Spring Boot's keys, from its files, profiles, placeholders and environment."""

from jmsframework.config.masking import mask_url
from jmsframework.config.settings import EffectiveValue, Settings

__all__ = ["EffectiveValue", "Settings", "mask_url"]
