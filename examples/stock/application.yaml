spring:
  application:
    name: stock  # the processes of one name share each tick
  jms:
    # A virtual topic keeps events only for queues that exist, and the warehouse may start first.
    declare-queues: Consumer.purchasing.VirtualTopic.stock.low

stock:
  poll: "0 */2 * * * ?"
