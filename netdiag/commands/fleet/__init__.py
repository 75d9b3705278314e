"""Check many hosts from one terminal, through an agent that is sent to each."""
