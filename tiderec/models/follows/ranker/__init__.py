"""The default follow model: accounts near the user in the graph, ranked by a network that learns from the stream."""
