"""A cohort as a paper describes it: its flow, Table 1 and survival curves, from one private sum."""
