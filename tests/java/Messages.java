package peer;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import javax.jms.*;
import org.apache.activemq.command.ActiveMQDestination;
import org.apache.activemq.command.ActiveMQMessage;

/** Builds JMS messages from JSON, and describes them in the same terms. */
final class Messages {
    private Messages() {}

    static Destination destination(JsonNode name) {
        return ActiveMQDestination.createDestination(name.textValue(), ActiveMQDestination.QUEUE_TYPE);
    }

    static Message build(Session session, JsonNode wanted) throws JMSException, IOException {
        Message message = withBody(session, wanted.get("kind").textValue(), wanted.get("body"));
        for (var property : Values.readMap(wanted.path("properties")).entrySet()) {
            if (property.getValue() instanceof Character || property.getValue() instanceof byte[]) {
                // ActiveMQ carries these, though JMS refuses them.
                ((ActiveMQMessage) message).setProperty(property.getKey(), property.getValue());
            } else {
                message.setObjectProperty(property.getKey(), property.getValue());
            }
        }
        message.setJMSCorrelationID(wanted.path("correlation_id").textValue());
        message.setJMSType(wanted.path("type").textValue());
        if (wanted.hasNonNull("reply_to")) {
            message.setJMSReplyTo(destination(wanted.get("reply_to")));
        }
        if (wanted.hasNonNull("group")) {
            message.setStringProperty("JMSXGroupID", wanted.get("group").textValue());
            message.setIntProperty("JMSXGroupSeq", wanted.path("group_sequence").intValue());
        }
        return message;
    }

    private static Message withBody(Session session, String kind, JsonNode body)
            throws JMSException, IOException {
        switch (kind) {
            case "plain":
                return session.createMessage();
            case "text":
                return session.createTextMessage(body.textValue());
            case "object":
                return session.createObjectMessage((Serializable) Values.read(body));
            case "bytes":
                BytesMessage bytes = session.createBytesMessage();
                if (!body.isNull()) {
                    bytes.writeBytes(Values.readBytes(body));
                }
                return bytes;
            case "map":
                MapMessage map = session.createMapMessage();
                for (var entry : Values.readMap(body).entrySet()) {
                    map.setObject(entry.getKey(), entry.getValue());
                }
                return map;
            case "stream":
                StreamMessage stream = session.createStreamMessage();
                for (Object item : Values.readList(body)) {
                    stream.writeObject(item);
                }
                return stream;
            default:
                throw new IllegalArgumentException("No such kind of message: " + kind);
        }
    }

    static Map<String, Object> describe(Message received) throws JMSException, IOException {
        if (received == null) {
            return null;
        }
        var message = (ActiveMQMessage) received;
        var described = new HashMap<String, Object>();
        described.put("compressed", message.isCompressed());
        described.put("properties", Values.describeMap(message.getProperties()));
        described.put("message_id", message.getJMSMessageID());
        described.put("correlation_id", message.getJMSCorrelationID());
        described.put("destination", name(message.getDestination()));
        described.put("original_destination", name(message.getOriginalDestination()));
        described.put("reply_to", name(message.getReplyTo()));
        described.put("type", message.getJMSType());
        described.put("priority", message.getJMSPriority());
        described.put("persistent", message.isPersistent());
        described.put("timestamp", message.getJMSTimestamp());
        described.put("expiration", message.getJMSExpiration());
        described.put("redelivered", message.getJMSRedelivered());
        described.put("delivery_count", message.getIntProperty("JMSXDeliveryCount"));
        described.put("group", message.getGroupID());
        described.put("group_sequence", message.getGroupSequence());
        Body body = body(message);
        described.put("kind", body.kind());
        described.put("body", body.content());
        return described;
    }

    private record Body(String kind, Object content) {}

    private static Body body(Message message) throws JMSException {
        if (message instanceof TextMessage text) {
            return new Body("text", text.getText());
        } else if (message instanceof ObjectMessage object) {
            return new Body("object", Values.describe(object.getObject()));
        } else if (message instanceof BytesMessage bytes) {
            byte[] content = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(content);
            return new Body("bytes", Values.describeBytes(content));
        } else if (message instanceof MapMessage map) {
            var entries = new HashMap<String, Object>();
            for (var keys = map.getMapNames(); keys.hasMoreElements(); ) {
                String key = (String) keys.nextElement();
                entries.put(key, map.getObject(key));
            }
            return new Body("map", Values.describeMap(entries));
        } else if (message instanceof StreamMessage stream) {
            return new Body("stream", items(stream));
        }
        return new Body("plain", null);
    }

    private static List<Object> items(StreamMessage stream) throws JMSException {
        var items = new ArrayList<Object>();
        try {
            while (true) {
                items.add(Values.describe(stream.readObject()));
            }
        } catch (MessageEOFException end) {
            return items;
        }
    }

    private static String name(ActiveMQDestination destination) {
        return destination == null ? null : destination.getQualifiedName();
    }
}
