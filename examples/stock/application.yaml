spring:
  application:
    name: catalog  # also the client id, under which the broker keeps the subscription
  activemq:
    broker-url: stomp://127.0.0.1:61613
