package peer;

import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.lang.reflect.InvocationTargetException;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;
import org.apache.activemq.ActiveMQConnectionFactory;

/**
 * A Java service under remote control, so that the Python tests hold every expectation.
 *
 * <p>Each line of input calls a method: {"id": 7, "target": 3, "method": "send", "arguments": {...}}.
 * The answer is a line with that id and a "result" or an "error". Target 0 is the peer itself; a
 * Remote that a call returns becomes a target under that call's id.
 */
public final class Peer {
    /** An object whose methods, each taking one JsonNode, Python may call. */
    interface Remote {}

    static final ObjectMapper JSON = JsonMapper.builder()
            .enable(JsonWriteFeature.ESCAPE_NON_ASCII)
            .disable(JsonWriteFeature.WRITE_NAN_AS_STRINGS)
            .enable(JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
            .build();

    private final Map<Integer, Object> targets = new ConcurrentHashMap<>(Map.of(0, this));

    public static void main(String[] arguments) throws IOException {
        // With one stream, a log line never lands inside an answer.
        System.setErr(System.out);
        var peer = new Peer();
        // A call that hangs fails its own test, and holds up no later one.
        var threads = Executors.newCachedThreadPool();
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            JsonNode call = JSON.readTree(line);
            threads.execute(() -> peer.answer(call));
        }
        System.exit(0);
    }

    Remote connect(JsonNode options) throws Exception {
        return new Client(factory(options), options.get("ack").textValue());
    }

    Remote spring(JsonNode options) {
        return new SpringService(factory(options));
    }

    private static ActiveMQConnectionFactory factory(JsonNode options) {
        var factory = new ActiveMQConnectionFactory(options.get("url").textValue());
        factory.setUserName(options.path("user").textValue());
        factory.setPassword(options.path("password").textValue());
        factory.setClientID(options.path("client_id").textValue());
        factory.setTrustedPackages(List.of("java.lang", "java.util", "peer"));
        if (options.path("compress").booleanValue()) {
            factory.setUseCompression(true);
        }
        return factory;
    }

    private void answer(JsonNode call) {
        int id = call.get("id").intValue();
        var answer = new LinkedHashMap<String, Object>(Map.of("id", id));
        try {
            Object target = targets.get(call.get("target").intValue());
            var method = target.getClass().getDeclaredMethod(call.get("method").textValue(), JsonNode.class);
            Object result = method.invoke(target, call.get("arguments"));
            if (result instanceof Remote) {
                targets.put(id, result);
                result = id;
            }
            answer.put("result", result);
        } catch (InvocationTargetException failure) {
            answer.put("error", describe(failure.getCause()));
        } catch (ReflectiveOperationException failure) {
            answer.put("error", describe(failure));
        }
        try {
            System.out.println(JSON.writeValueAsString(answer));
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    private static Object describe(Throwable failure) {
        var causes = new ArrayList<String>();
        for (Throwable cause = failure.getCause(); cause != null; cause = cause.getCause()) {
            causes.add(cause.toString());
        }
        String message = String.valueOf(failure.getMessage());
        return Map.of("java_class", failure.getClass().getName(), "message", message, "causes", causes);
    }
}
