"""The form that starts a run or a sweep."""
