"""After a failure, find the first stage that differs and then its cause, by experiment."""
