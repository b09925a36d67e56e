"""Point at one span: the multi-span paper's baseline, and what public SQuAD checkpoints do."""
