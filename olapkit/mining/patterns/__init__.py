"""Frequent itemsets, rules, sequences and tilings."""
