import { deferredContract } from './contract.js';
import { onRealBackends } from './real-backends.js';

onRealBackends('@Deferred', deferredContract);
