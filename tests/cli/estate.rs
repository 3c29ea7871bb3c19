//! Many feeds in one agent.
