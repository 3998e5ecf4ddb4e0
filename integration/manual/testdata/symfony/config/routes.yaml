controllers:
    resource: routing.controllers
