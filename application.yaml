# The sample service's settings. Any key can be overridden from the environment:
#   SPRING_ACTIVEMQ_BROKER_URL=tcp://127.0.0.1:61616 moves it from the embedded broker to ActiveMQ.
spring:
  application:
    name: login-service
  jms:
    # A virtual topic keeps events only for queues that exist, and the web part may start before the listeners.
    declare-queues:
      - Consumer.sms.VirtualTopic.login
      - Consumer.points.VirtualTopic.login
      - Consumer.audit.VirtualTopic.login

sample:
  database: sample-data/login.db
  points-per-login: 10
  # Created at the first start. Only a hash of each password is stored.
  accounts:
    demo: { password: demo-password, phone: "+1-202-555-0100" }
    flaky: { password: demo-password, phone: "+1-202-555-0101" }
    unreachable: { password: demo-password, phone: "+1-202-555-0102" }
  sms:
    concurrency: 10
    timeout: 10s
    # No SMS is really sent. The bundled gateway only takes its time, and fails as set here.
    simulation:
      delay: 800ms
      failure-rate: 0.1
      fails-once-for: ["+1-202-555-0101"]
      always-fails-for: ["+1-202-555-0102"]
