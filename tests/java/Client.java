package peer;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import javax.jms.*;
import org.apache.activemq.ActiveMQSession;
import org.apache.activemq.command.ActiveMQMessage;

/** A started connection of ActiveMQ's own client, with one session. */
final class Client implements Peer.Remote {
    private static final Map<String, Integer> ACK_MODES = Map.of(
            "transacted", Session.SESSION_TRANSACTED,
            "auto", Session.AUTO_ACKNOWLEDGE,
            "client", Session.CLIENT_ACKNOWLEDGE,
            "dups_ok", Session.DUPS_OK_ACKNOWLEDGE,
            "individual", ActiveMQSession.INDIVIDUAL_ACKNOWLEDGE);

    private final Connection connection;
    private final Session session;
    private final MessageProducer producer;
    private Message lastReceived;

    Client(ConnectionFactory factory, String ack) throws JMSException {
        connection = factory.createConnection();
        try {
            connection.start();
            session = connection.createSession(ack.equals("transacted"), ACK_MODES.get(ack));
            producer = session.createProducer(null);
        } catch (JMSException failure) {
            connection.close();
            throw failure;
        }
    }

    String send(JsonNode wanted) throws Exception {
        Message message = Messages.build(session, wanted);
        boolean persistent = wanted.path("persistent").asBoolean(true);
        producer.send(
                Messages.destination(wanted.get("destination")),
                message,
                persistent ? DeliveryMode.PERSISTENT : DeliveryMode.NON_PERSISTENT,
                wanted.path("priority").asInt(Message.DEFAULT_PRIORITY),
                Math.round(wanted.path("time_to_live").asDouble() * 1000));
        return message.getJMSMessageID();
    }

    Peer.Remote subscribe(JsonNode options) throws JMSException {
        Destination source = Messages.destination(options.get("destination"));
        String selector = options.get("selector").textValue();
        String durable = options.get("durable").textValue();
        boolean noLocal = options.get("no_local").booleanValue();
        return new Consumer(durable == null
                ? session.createConsumer(source, selector, noLocal)
                : session.createDurableSubscriber((Topic) source, durable, selector, noLocal));
    }

    void unsubscribe(JsonNode options) throws JMSException {
        session.unsubscribe(options.get("durable").textValue());
    }

    List<Object> browse(JsonNode options) throws Exception {
        var queue = (Queue) Messages.destination(options.get("destination"));
        QueueBrowser browser = session.createBrowser(queue, options.get("selector").textValue());
        var found = new ArrayList<Object>();
        for (var messages = browser.getEnumeration(); messages.hasMoreElements(); ) {
            found.add(Messages.describe((Message) messages.nextElement()));
        }
        browser.close();
        return found;
    }

    String temporary(JsonNode options) throws JMSException {
        return session.createTemporaryQueue().toString();
    }

    /** Answers each request, on a session of its own, with a given message or a copy of the request. */
    void respond(JsonNode options) throws JMSException {
        Session answering = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        MessageProducer replies = answering.createProducer(null);
        Destination requests = Messages.destination(options.get("destination"));
        answering.createConsumer(requests).setMessageListener(request -> {
            try {
                Message reply = options.hasNonNull("kind")
                        ? Messages.build(answering, options)
                        : (Message) ((ActiveMQMessage) request).copy();
                reply.setJMSReplyTo(null);
                reply.setJMSCorrelationID(
                        Objects.requireNonNullElse(request.getJMSCorrelationID(), request.getJMSMessageID()));
                replies.send(request.getJMSReplyTo(), reply);
            } catch (Exception failure) {
                throw new RuntimeException(failure);
            }
        });
    }

    void acknowledge(JsonNode none) throws JMSException {
        lastReceived.acknowledge();
    }

    void recover(JsonNode none) throws JMSException {
        session.recover();
    }

    void commit(JsonNode none) throws JMSException {
        session.commit();
    }

    void rollback(JsonNode none) throws JMSException {
        session.rollback();
    }

    void close(JsonNode none) throws JMSException {
        connection.close();
    }

    final class Consumer implements Peer.Remote {
        private final MessageConsumer consumer;

        Consumer(MessageConsumer consumer) {
            this.consumer = consumer;
        }

        Object receive(JsonNode options) throws Exception {
            long timeout = Math.round(options.get("timeout").doubleValue() * 1000);
            Message message = timeout == 0 ? consumer.receiveNoWait() : consumer.receive(timeout);
            if (message != null) {
                lastReceived = message;
            }
            return Messages.describe(message);
        }

        void close(JsonNode none) throws JMSException {
            consumer.close();
        }
    }
}
