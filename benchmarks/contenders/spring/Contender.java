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
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Function;
import javax.jms.Connection;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQDestination;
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
    final String[] targets;
    final int count;
    final String note;
    final Map<String, Object> result = new HashMap<>();
    final List<CachingConnectionFactory> factories = new ArrayList<>();
    final CountDownLatch left;
    long wallAtStart;
    long cpuAtStart;

    Contender(String[] words) {
        url = words[1];
        queue = words[2];
        targets = words[3].split(",");
        count = Integer.parseInt(words[4]);
        left = new CountDownLatch(count);
        note = "x".repeat(Math.max(0, Integer.parseInt(words[5]) - 89));
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            Contender run = new Contender(words);
            switch (words[0]) {
                case "drain_transacted" -> run.drain(listener -> run.listen(true, listener));
                case "drain_client_ack" -> run.drain(listener -> run.listen(false, listener));
                case "drain_batched_acks" -> run.drain(run::listenWithBatchedAcks);
                case "relay" -> run.relay(1, 1);
                case "relay_64" -> run.relay(8, 8);
                case "concurrent_shared" -> run.concurrent(1, null);
                case "concurrent_own" -> run.concurrent(CALLERS, null);
                case "concurrent_shared_reply_to" -> run.concurrent(1, destination("bench.replies"));
                case "concurrent_own_reply_to" -> run.concurrent(CALLERS, destination("bench.replies"));
                case "batches" -> run.batches();
                case "send_maps" -> run.sendMaps();
                case "jms_receive" -> run.jmsApi(false);
                case "jms_listener" -> run.jmsApi(true);
                case "receive" -> run.receive();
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
        AbstractMessageListenerContainer container = listen.apply((message, session) -> tick(parse(message)));
        left.await();
        container.shutdown();
    }

    void relay(int connections, int sessionsEach) throws Exception {
        List<DefaultMessageListenerContainer> containers = new ArrayList<>();
        Map<Session, MessageProducer> producers = new ConcurrentHashMap<>();
        while (containers.size() < connections) {
            DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
            container.setSessionTransacted(true);
            container.setReceiveTimeout(100);
            container.setConcurrentConsumers(sessionsEach);
            // With the usual 1,000, the first few consumers would take the whole backlog.
            String options = connections > 1 ? "?jms.prefetchPolicy.queuePrefetch=10" : "";
            containers.add(started(container, url + options, (message, session) -> {
                if (!producers.containsKey(session)) producers.put(session, session.createProducer(target(0)));
                Event event = parse(message);
                producers.get(session).send(session.createTextMessage(json(event)));
                tick(event);
            }));
        }
        left.await();
        containers.forEach(DefaultMessageListenerContainer::shutdown);
    }

    void batches() throws Exception {
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(target(0));
        int batch = note.length() < 10_000 ? 1000 : CALLERS;
        start();
        for (int number = 1; number <= count; number++) {
            producer.send(session.createTextMessage(json(event(number))));
            if (number % batch == 0 || number == count) session.commit();
        }
        stop();
        connection.close();
    }

    /** A backlog of ObjectMessages. Each map has the note, and then texts and numbers in turn. */
    void sendMaps() throws Exception {
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(target(0));
        for (int number = 1; number <= count; number++) {
            HashMap<String, Object> map = new HashMap<>(Map.of("note", note));
            while (map.size() < 20) {
                Object[] values = {"value-" + number, number + map.size(), number * 0.25};
                map.put("field" + map.size(), values[map.size() % values.length]);
            }
            producer.send(session.createObjectMessage(map));
            if (number % CALLERS == 0 || number == count) session.commit();
        }
        connection.close();
    }

    void jmsApi(boolean withListener) throws Exception {
        Connection connection = new ActiveMQConnectionFactory(url).createConnection();
        Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
        MessageConsumer consumer = session.createConsumer(destination(queue));
        if (withListener) consumer.setMessageListener(message -> tick(parse(message)));
        connection.start();
        while (!withListener && left.getCount() > 0) tick(parse(consumer.receive()));
        left.await();
        connection.close();
    }

    /** With its consumer cached, which holds one message back from others. */
    void receive() throws Exception {
        JmsTemplate template = template(url + "?jms.prefetchPolicy.queuePrefetch=1", true);
        start();
        for (int number = 0; number < count; number++) parse(template.receive(queue));
        stop();
    }

    /** The clock runs from the first call to the last. */
    synchronized void tick(Event event) {
        if (left.getCount() == count) start();
        if (left.getCount() == 1) stop();
        left.countDown();
    }

    void concurrent(int connections, Destination replyTo) throws Exception {
        List<JmsTemplate> templates = new ArrayList<>();
        while (templates.size() < connections) templates.add(template());
        List<Callable<Void>> callers = new ArrayList<>();
        for (int index = 0; index < CALLERS; index++) {
            int first = index;
            callers.add(() -> {
                for (int number = first; number < count; number += CALLERS) {
                    templates.get(first % connections).convertAndSend(target(first), json(event(number)), message -> {
                        message.setJMSReplyTo(replyTo);
                        return message;
                    });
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
        for (int number = 0; number < count; number++) template.convertAndSend(target(0), json(event(number)));
        stop();
    }

    void request() throws Exception {
        DefaultMessageListenerContainer responder = listen(false, (message, session) -> {
            MessageProducer producer = session.createProducer(message.getJMSReplyTo());
            producer.send(session.createTextMessage(json(parse(message))));
            producer.close();
        });
        JmsTemplate template = template();
        start();
        for (int number = 0; number < count; number++) {
            String body = json(event(number));
            parse(template.sendAndReceive(queue, session -> session.createTextMessage(body)));
        }
        stop();
        responder.shutdown();
    }

    Destination target(int caller) {
        return destination(targets[caller % targets.length]);
    }

    static Destination destination(String name) {
        return ActiveMQDestination.createDestination(name, ActiveMQDestination.QUEUE_TYPE);
    }

    JmsTemplate template() throws JMSException {
        return template(url, false);
    }

    JmsTemplate template(String url, boolean cachesConsumers) throws JMSException {
        CachingConnectionFactory factory = new CachingConnectionFactory(new ActiveMQConnectionFactory(url));
        factory.setSessionCacheSize(CALLERS);
        factory.setCacheConsumers(cachesConsumers);
        factory.createConnection().start();
        factories.add(factory);
        return new JmsTemplate(factory);
    }

    DefaultMessageListenerContainer listen(boolean transacted, SessionAwareMessageListener<Message> listener) {
        DefaultMessageListenerContainer container = new DefaultMessageListenerContainer();
        container.setSessionTransacted(transacted);
        container.setReceiveTimeout(100);
        return started(container, url, listener);
    }

    /** Spring has no setting for this, and the client's optimizeAcknowledge can stall midway through a backlog. */
    SimpleMessageListenerContainer listenWithBatchedAcks(SessionAwareMessageListener<Message> listener) {
        SimpleMessageListenerContainer container = new SimpleMessageListenerContainer() {
            int handled;

            @Override
            protected void commitIfNecessary(Session session, Message message) throws JMSException {
                if ((count - ++handled) % 100 == 0) message.acknowledge();
            }
        };
        return started(container, url, listener);
    }

    <C extends AbstractMessageListenerContainer> C started(
            C container, String url, SessionAwareMessageListener<Message> listener) {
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

    Event event(int number) {
        return new Event(number, "user-12345", 19.99, List.of("web", "eu", "returning"), note);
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
