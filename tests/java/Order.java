package peer;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;

/** A Java service's own class, which travels as JSON or serialized. */
public class Order implements Serializable {
    private static final long serialVersionUID = 1L;

    public int id;
    public String customer;
    public double total;
    public List<String> items = new ArrayList<>();
}
