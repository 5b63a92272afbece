//! Which handler a delivery reaches.
