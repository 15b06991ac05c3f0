"""What a shop's visitors may do from their browsers: their tokens, their limits, and the gate that applies both."""
