//! The policy language and the check that judges every call.
