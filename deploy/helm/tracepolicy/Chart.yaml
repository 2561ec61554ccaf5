apiVersion: v2
name: tracepolicy
description: The central instance, which judges agents' traces, pages people and rolls releases back.
version: 0.1.0
appVersion: 0.1.0
