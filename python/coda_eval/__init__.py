"""The evaluation of coda on AgentDojo."""
