"""From a reader's rows to a store of events, with every row accounted for."""
