"""What processes share: memory, slots, weights, counters and messages. No torch."""
