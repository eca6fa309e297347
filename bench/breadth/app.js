import { NestFactory } from '@nestjs/core';
import { library } from '../calls/app.js';

export function startAppWith({ providers = [], policies, imports = [] }) {
  const root = {
    module: class App {},
    imports: [library.RetryModule.forRoot({ policies }), ...imports],
    providers,
  };
  return NestFactory.createApplicationContext(root, { logger: false });
}
