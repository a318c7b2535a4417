#!/bin/sh
set -e
npm install
exec node server.js
