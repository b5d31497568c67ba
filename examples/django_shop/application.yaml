# With no broker-url, the site and its workers share the embedded broker.
# For ActiveMQ, set SPRING_ACTIVEMQ_BROKERURL=tcp://localhost:61616.
spring:
  application:
    name: django-shop
