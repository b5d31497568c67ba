import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.*;
import java.util.*;

/**
 * Writes one order three ways: with the defaults of Jackson, with those of Spring Boot, and indented with zone ids.
 *
 * <p>They are recorded because Debian does not package JavaTimeModule. To record them again, put Jackson's core,
 * annotations, databind and datatype-jsr310 jars on the class path, and run `java Record.java` in this folder.
 * The files here are from Jackson 2.17.2 with datatype-jsr310 2.17.1.
 */
public class Record {
    public record Line(String productCode, BigDecimal unitPrice, LocalDate bestBefore) {}

    public static class Order {
        static final Instant NOON = Instant.parse("2024-03-09T12:05:07.120Z");

        public long orderId = 9007199254740993L;
        public BigInteger serialNumber = BigInteger.TEN.pow(30).add(BigInteger.ONE);
        public BigDecimal discountAmount = new BigDecimal("19.90");
        public List<BigDecimal> taxRates = List.of(
                new BigDecimal("1E+3"), new BigDecimal("0.00000000"), new BigDecimal("1234567890.123456789012"));
        public double weightKg = 2.50;
        public LocalDate dueDate = LocalDate.of(2024, 3, 9);
        public List<LocalDateTime> localTimes = List.of(
                LocalDateTime.of(2024, 3, 9, 14, 5),
                LocalDateTime.of(2024, 3, 9, 14, 5, 7),
                LocalDateTime.of(2024, 3, 9, 14, 5, 7, 123456789));
        public List<Instant> instants = List.of(
                NOON, Instant.EPOCH, Instant.parse("1969-12-31T23:59:58.500Z"), Instant.parse("2999-01-01T00:00:00.000001Z"));
        public List<Date> oldDates = List.of(
                Date.from(NOON),
                Date.from(Instant.parse("1970-06-01T00:00:00Z")),
                Date.from(Instant.parse("1969-07-20T20:17:00Z")));
        public OffsetDateTime paidAt = NOON.atOffset(ZoneOffset.ofHours(8));
        public ZonedDateTime shippedAt = NOON.atZone(ZoneId.of("Europe/Paris"));
        public List<LocalTime> openingTimes = List.of(LocalTime.of(9, 30), LocalTime.of(9, 30, 1, 5000));
        public OffsetTime closingTime = OffsetTime.of(18, 0, 0, 0, ZoneOffset.ofHours(8));
        public List<Duration> waits = List.of(
                Duration.ZERO, Duration.ofMillis(90_500), Duration.ofMillis(-1500), Duration.ofMinutes(-90),
                Duration.ofMillis(-500), Duration.ofDays(400));
        public byte[] signature = {0, -1, -2, 62};
        public List<Line> orderLines = List.of(new Line("tea", new BigDecimal("5.00"), LocalDate.of(2025, 1, 2)));
        public Map<String, Line> linesByCode = Map.of("unitPrice", orderLines.get(0));
        public Map<String, Object> extraData = new TreeMap<>(Map.of("orderId", 1, "unitPrice", 0.30000000000000004));
        public String addressLine1 = "订单 😀";

        public boolean isUrgent() {
            return true;
        }

        public String getCustomerID() {
            return "c-1";
        }

        public int getXOffset() {
            return 3;
        }
    }

    public static void main(String[] arguments) throws Exception {
        var plain = new ObjectMapper().registerModule(new JavaTimeModule());
        var boot = plain.copy().disable(
                SerializationFeature.WRITE_DATES_AS_TIMESTAMPS, SerializationFeature.WRITE_DURATIONS_AS_TIMESTAMPS);
        var zoned = boot.copy().enable(SerializationFeature.WRITE_DATES_WITH_ZONE_ID, SerializationFeature.INDENT_OUTPUT);
        for (var each : Map.of("plain", plain, "boot", boot, "zoned", zoned).entrySet()) {
            Files.writeString(Path.of(each.getKey() + ".json"), each.getValue().writeValueAsString(new Order()) + "\n");
        }
    }
}
