"""Sparing a conversation's earlier rounds the reading, fitting and writing that they have had before.

A round is a turn of the model and what answers it. A run of rounds is *inert* if it changes nothing in what the
backend gets, or in the report, but its own place in the list of turns. The general path then works on the conversation
with a short round, the gap, in place of inert runs, and what was written for them replaces the gap.

Whether a run is inert is found by trial: the general path is taken with it and without it, and the outcomes are
compared. A step whose effect on later turns would not show in such a trial must add its state to `request.reach`.
"""
