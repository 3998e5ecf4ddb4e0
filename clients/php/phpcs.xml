<?xml version="1.0" encoding="UTF-8"?>
<ruleset name="Corral">
    <file>autoload.php</file>
    <file>bench</file>
    <file>config</file>
    <file>src</file>
    <file>tests</file>
    <file>../../gen/php/fast</file>
    <arg name="extensions" value="php"/>
    <arg value="s"/>

    <rule ref="PSR12"/>
    <rule ref="Generic.PHP.RequireStrictTypes"/>
    <rule ref="Generic.Commenting.Todo"/>
    <rule ref="Generic.Files.LineLength">
        <exclude-pattern>*/gen/php/*</exclude-pattern>
    </rule>
</ruleset>
