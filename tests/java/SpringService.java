package peer;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.jms.ConnectionFactory;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.Session;
import org.apache.activemq.command.ActiveMQMessage;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.core.MessageCreator;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.adapter.MessageListenerAdapter;
import org.springframework.jms.support.converter.MappingJackson2MessageConverter;
import org.springframework.jms.support.converter.MessageType;

/** Spring's template and listener container, converting Orders as a typical service sets them up. */
final class SpringService implements Peer.Remote {
    private final MappingJackson2MessageConverter converter = new MappingJackson2MessageConverter();
    private final JmsTemplate template;
    private final List<DefaultMessageListenerContainer> containers = new CopyOnWriteArrayList<>();

    SpringService(ConnectionFactory factory) {
        converter.setTypeIdPropertyName("_type");
        converter.setTypeIdMappings(Map.of("order", Order.class));
        converter.setTargetType(MessageType.TEXT);
        template = new JmsTemplate(factory);
        template.setMessageConverter(converter);
    }

    /** Sends plain data with no mapping for it, as bytes in the given charset. */
    void sendPlain(JsonNode options) throws IOException {
        var encoding = new MappingJackson2MessageConverter();
        encoding.setTypeIdPropertyName("_type");
        encoding.setEncodingPropertyName("_encoding");
        encoding.setEncoding(options.get("charset").textValue());
        Object value = Peer.JSON.treeToValue(options.get("value"), Object.class);
        template.send(destination(options), session -> encoding.toMessage(value, session));
    }

    void convertAndSend(JsonNode options) throws IOException {
        boolean asBytes = options.get("as_bytes").booleanValue();
        converter.setTargetType(asBytes ? MessageType.BYTES : MessageType.TEXT);
        try {
            template.convertAndSend(destination(options), order(options));
        } finally {
            converter.setTargetType(MessageType.TEXT);
        }
    }

    Object receiveAndConvert(JsonNode options) {
        setTimeout(options);
        return template.receiveAndConvert(destination(options));
    }

    Object sendAndReceive(JsonNode options) throws IOException, JMSException {
        setTimeout(options);
        Order order = order(options);
        MessageCreator request = session -> converter.toMessage(order, session);
        return Messages.describe(template.sendAndReceive(destination(options), request));
    }

    Peer.Remote listen(JsonNode options) {
        var listener = new Listener(options.get("failures").intValue());
        var adapter = new MessageListenerAdapter(listener) {
            @Override
            protected void handleResult(Object result, Message request, Session session) {
                // Spring takes a result with nowhere to go for a failure.
                if (((ActiveMQMessage) request).getReplyTo() != null || options.hasNonNull("send_to")) {
                    super.handleResult(result, request, session);
                }
            }
        };
        adapter.setMessageConverter(converter);
        if (options.hasNonNull("send_to")) {
            adapter.setDefaultResponseDestination(Messages.destination(options.get("send_to")));
        }
        var container = new DefaultMessageListenerContainer();
        container.setConnectionFactory(template.getConnectionFactory());
        container.setDestination(destination(options));
        container.setMessageListener(adapter);
        container.setSessionTransacted(true);
        // Shutting down waits for the current receive.
        container.setReceiveTimeout(100);
        container.afterPropertiesSet();
        container.start();
        containers.add(container);
        return listener;
    }

    void close(JsonNode none) {
        containers.forEach(DefaultMessageListenerContainer::shutdown);
    }

    private void setTimeout(JsonNode options) {
        template.setReceiveTimeout(Math.max(1, Math.round(options.get("timeout").doubleValue() * 1000)));
    }

    private static Destination destination(JsonNode options) {
        return Messages.destination(options.get("destination"));
    }

    private static Order order(JsonNode options) throws IOException {
        return Peer.JSON.treeToValue(options.get("order"), Order.class);
    }

    public static final class Listener implements Peer.Remote {
        private final List<Order> calls = new CopyOnWriteArrayList<>();
        private final int failures;

        Listener(int failures) {
            this.failures = failures;
        }

        public Order handleMessage(Order order) {
            calls.add(order);
            if (calls.size() <= failures) {
                throw new IllegalStateException("Failing as asked, on call " + calls.size());
            }
            return order;
        }

        List<Order> calls(JsonNode none) {
            return calls;
        }
    }
}
