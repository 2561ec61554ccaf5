apiVersion: v2
name: tracepolicy
description: The central instance, which judges agents' traces, pages people and rolls releases back.
version: 0.2.0
appVersion: 0.2.0
