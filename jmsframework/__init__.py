"""Spring Boot's JMS support for Python."""
