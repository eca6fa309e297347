import { classes } from './classes.js';
import { crowds } from './crowds.js';
import { hosts } from './hosts.js';
import { methods } from './methods.js';
import { nesting } from './nesting.js';
import { paging } from './paging.js';

/** Each is a table. Each of its `rows` gives one cost for each of its `sizes`. */
export const PARTS = { nesting, paging, crowds, methods, classes, hosts };
