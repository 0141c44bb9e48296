"""Proving a result: the audit for look-ahead, and the price of hindsight."""
