framework:
    secret: test
    session: true
