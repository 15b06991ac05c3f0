"""The default product model: candidates from several sources, ranked by a network that learns from the stream."""
