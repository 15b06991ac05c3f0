"""Workers that share one stream through Kafka. docs/reference/guarantees.md gives the argument in full.

Each worker packs its partitions of the input into one journal (intake, order). Every worker applies the whole
journal (journal, replica): its own users' events in full, and the others' to shared state only. So what is held
about a user follows from a position in the journal, whoever works it out, and nobody needs to be fenced off.
Users' records are saved with that position (changelog), and so is the shared state (snapshots, leader). A worker
that is given partitions brings the two to one position (restore).
"""
