"""Audio files and pipes, and the front end that turns any sample rate into one window every 10 ms."""
