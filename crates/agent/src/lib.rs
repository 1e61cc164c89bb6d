//! One guarded turn of an agent, over any backend.
