"""What a pass is made of: its options, its context, patterns, rules and their driver."""
