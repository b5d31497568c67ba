import com.fasterxml.jackson.databind.ObjectMapper;
import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Function;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.AbstractMessageListenerContainer;
import org.springframework.jms.listener.DefaultMessageListenerContainer;
import org.springframework.jms.listener.SessionAwareMessageListener;
import org.springframework.jms.listener.SimpleMessageListenerContainer;

/** Spring JMS on ActiveMQ's Java client. It runs one workload for each line of its input. */
public class Contender {
    static final int CALLERS = 64;
    static final ObjectMapper JSON = new ObjectMapper();
    static final OperatingSystemMXBean SYSTEM = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();

    public record Event(long id, String user, double amount, List<String> tags, String note) {}

    final String url;
    final String queue;
    final int count;
    final Map<String, Object> result = new HashMap<>();
    final List<CachingConnectionFactory> factories = new ArrayList<>();
    long wallAtStart;
    long cpuAtStart;

    Contender(String url, String queue, int count) {
        this.url = url;
        this.queue = queue;
        this.count = count;
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            Contender run = new Contender(words[1], words[2], Integer.parseInt(words[3]));
            switch (words[0]) {
                case "drain_transacted" -> run.drain(listener -> run.listen(true, listener));
                case "drain_client_ack" -> run.drain(listener -> run.listen(false, listener));
                case "drain_batched_acks" -> run.drain(run::listenWithBatchedAcks);
                case "concurrent_shared" -> run.concurrent(1);
                case "concurrent_own" -> run.concurrent(CALLERS);
                case "single" -> run.single();
                case "request" -> run.request();
                default -> throw new IllegalArgumentException(words[0]);
            }
            run.factories.forEach(CachingConnectionFactory::destroy);
            System.out.println("RESULT " + JSON.writeValueAsString(run.result));
        }
    }

    void drain(Function<SessionAwareMessageListener<Message>, AbstractMessageListenerContainer> listen)
            throws Exception {
        CountDownLatch left = new CountDownLatch(count);
        AbstractMessageListenerContainer container = listen.apply((message, session) -> {
            parse(message);
            if (left.getCount() == count) start();
            if (left.getCount() == 1) stop();
            left.countDown();
        });
        left.await();
        container.shutdown();
    }

    void concurrent(int connections) throws Exception {
        List<JmsTemplate> templates = new ArrayList<>();
        while (templates.size() < connections) templates.add(template());
        List<Callable<Void>> callers = new ArrayList<>();
        for (int index = 0; index < CALLERS; index++) {
            int first = index;
            callers.add(() -> {
                for (int number = first; number < count; number += CALLERS) {
                    templates.get(first % connections).convertAndSend(queue, json(event(number)));
                }
                return null;
            });
        }
        ExecutorService threads = Executors.newFixedThreadPool(CALLERS);
        start();
        for (Future<Void> caller : threads.invokeAll(callers)) caller.get();
        stop();
        threads.shutdown();
    }

    void single() throws Exception {
        JmsTemplate template = template();
        start();
        for (int number = 0; number < count; number++) template.convertAndSend(queue, json(event(number)));
        stop();
    }

    void request() throws Exception {
        DefaultMessageListenerContainer responder = listen(false, (message, session) -> {
            MessageProducer producer = session.createProducer(message.getJMSReplyTo());
            producer.send(session.createTextMessage(json(parse(message))));
            producer.close();
        });
        JmsTemplate template = template();
        List<Double> latencies = new ArrayList<>();
        start();
        for (int number = 0; number < count; number++) {
            long started = System.nanoTime();
            String body = json(event(number));
            parse(template.sendAndReceive(queue, session -> session.createTextMessage(body)));
            latencies.add((System.nanoTime() - started) / 1e9);
        }
        stop();
        result.put("latencies", latencies);
        responder.shutdown();
    }

    JmsTemplate template() throws JMSException {
        CachingConnectionFactory factory = new CachingConnectionFactory(new ActiveMQConnectionFactory(url));
        factory.setSessionCacheSize(CALLERS);
        factory.setCacheConsumers(false);
        factory.createConnection().start();
        factories.add(factory);
        return new JmsTemplate(factory);
    }

    DefaultMessageListenerContainer listen(boolean transacted, SessionAwareMessageListener<Message> listener) {
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setSessionTransacted(transacted);
        container.setReceiveTimeout(100);
        return started(container, listener);
    }

    /** Spring has no setting for this, and the client's optimizeAcknowledge can stall midway through a backlog. */
    SimpleMessageListenerContainer listenWithBatchedAcks(SessionAwareMessageListener<Message> listener) {
        SimpleMessageListenerContainer container = new SimpleMessageListenerContainer() {
            int handled;

            @Override
            protected void commitIfNecessary(Session session, Message message) throws JMSException {
                if (++handled % 100 == 0) message.acknowledge();
            }
        };
        return started(container, listener);
    }

    <C extends AbstractMessageListenerContainer> C started(C container, SessionAwareMessageListener<Message> listener) {
        container.setConnectionFactory(new ActiveMQConnectionFactory(url));
        container.setSessionAcknowledgeMode(Session.CLIENT_ACKNOWLEDGE);
        container.setDestinationName(queue);
        container.setMessageListener(listener);
        container.initialize();
        container.start();
        return container;
    }

    void start() {
        wallAtStart = System.nanoTime();
        cpuAtStart = SYSTEM.getProcessCpuTime();
    }

    void stop() {
        result.put("seconds", (System.nanoTime() - wallAtStart) / 1e9);
        result.put("cpu", (SYSTEM.getProcessCpuTime() - cpuAtStart) / 1e9);
    }

    static Event event(int number) {
        return new Event(number, "user-12345", 19.99, List.of("web", "eu", "returning"), "x".repeat(935));
    }

    static String json(Event event) {
        try {
            return JSON.writeValueAsString(event);
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }

    static Event parse(Message message) {
        try {
            return JSON.readValue(((TextMessage) message).getText(), Event.class);
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }
}
