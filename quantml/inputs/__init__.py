"""The one pandas boundary: users' dates, ids and numbers, checked and lined up.

- `labels`: what an index means, and how two are joined. Periods are intervals; 7, 7.0 and "7" are one id.
- `values`: numbers, and the refusal of anything else.
- `tables`: whole inputs, as a frame by date or as arrays on the same rows.
"""
