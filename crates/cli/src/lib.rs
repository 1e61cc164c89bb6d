//! Keeps a tool-using agent inside what its user signed up for.
