"""The rendezvous server for XGBoost workers: a state machine with no I/O, and one event loop."""
