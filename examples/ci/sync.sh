#!/bin/sh
# The store goes with this machine, so the rows that did not arrive are listed before it does.
rowcall run ci_orders
status=$?
rowcall failures --sync ci_orders --csv >failures.csv
exit $status
