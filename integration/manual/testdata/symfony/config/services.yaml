services:
    _defaults:
        autowire: true
        autoconfigure: true

    App\:
        resource: ../src/
