package peer;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.fusesource.hawtbuf.UTF8Buffer;

/** Java values as JSON pairs that name their type, such as ["short", -3]. */
final class Values {
    private Values() {}

    /** A pair gives its type. Bare JSON gives the nearest Java type. */
    static Object read(JsonNode node) throws IOException {
        if (!node.isArray()) {
            return node.has("base64") ? readBytes(node)
                    : node.isObject() ? readMap(node) : Peer.JSON.treeToValue(node, Object.class);
        }
        JsonNode value = node.path(1);
        return switch (node.path(0).asText()) {
            case "boolean" -> value.booleanValue();
            case "byte" -> (byte) value.intValue();
            case "short" -> value.shortValue();
            case "int" -> value.intValue();
            case "long" -> value.longValue();
            case "float" -> value.floatValue();
            case "double" -> value.doubleValue();
            case "char" -> value.textValue().charAt(0);
            case "string" -> value.textValue();
            case "bytes" -> readBytes(value);
            case "list" -> readList(value);
            case "map" -> readMap(value);
            case "order" -> Peer.JSON.treeToValue(value, Order.class);
            default -> throw new IllegalArgumentException("Not a [type, value] pair: " + node);
        };
    }

    static byte[] readBytes(JsonNode node) throws IOException {
        return node.get("base64").binaryValue();
    }

    static List<Object> readList(JsonNode node) throws IOException {
        var list = new ArrayList<Object>();
        for (JsonNode item : node) {
            list.add(read(item));
        }
        return list;
    }

    static Map<String, Object> readMap(JsonNode node) throws IOException {
        var map = new HashMap<String, Object>();
        for (var fields = node.fields(); fields.hasNext(); ) {
            var field = fields.next();
            map.put(field.getKey(), read(field.getValue()));
        }
        return map;
    }

    static Object describe(Object value) {
        if (value == null) {
            return null;
        } else if (value instanceof byte[] bytes) {
            return List.of("bytes", describeBytes(bytes));
        } else if (value instanceof List<?> list) {
            return List.of("list", list.stream().map(Values::describe).toList());
        } else if (value instanceof Map<?, ?> map) {
            return List.of("map", describeMap(map));
        } else if (value instanceof UTF8Buffer undecoded) {
            return List.of("string", undecoded.toString());
        }
        String type = value instanceof Integer ? "int"
                : value instanceof Character ? "char" : value.getClass().getSimpleName().toLowerCase();
        return Arrays.asList(type, value);
    }

    static Object describeBytes(byte[] bytes) {
        return Map.of("base64", bytes);
    }

    static Map<String, Object> describeMap(Map<?, ?> map) {
        var described = new HashMap<String, Object>();
        map.forEach((key, value) -> described.put(key.toString(), describe(value)));
        return described;
    }
}
