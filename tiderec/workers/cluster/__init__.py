"""Workers that share one stream through Kafka. docs/reference/guarantees.md gives the argument in full.

Events. Each worker packs its partitions of the input into one journal (inputs, order, merge, intake). Every worker
applies the whole journal (journal, replica, guard): its own users' events in full, and the others' to shared state
only. Beyond a sample, what shoppers do goes to their owner alone, and the journal says where it is (router, finder,
inbox). So a user's record follows from a position in the journal, whoever works it out, and nobody is fenced off.

State. Users' records are saved with that position (changelog), and so is the shared state (leader, blobs, metadata).
A worker that is given partitions brings the two to one position (bootstrap, restore).

Answers. Lists and rejects go to their topics (output). A question goes to whoever holds its users (questions, mail,
answers, subjects), and their last owner answers until the next is ready (stand_in).

Start reading at `worker`, whose loop drives all of this. `process` gives it real parts, and `backend` serves HTTP.
"""
