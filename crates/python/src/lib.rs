//! Python bindings for coda.
