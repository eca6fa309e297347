import { createRequire } from 'node:module';
import { jest } from '@jest/globals';
import * as common from '@nestjs/common';
import * as cls from 'nestjs-cls';

// These packages `require` Nest, which is ESM. Node can do that, but jest must be handed the modules.
jest.doMock('@nestjs/common', () => common);
jest.doMock('nestjs-cls', () => cls);
const require = createRequire(import.meta.url);

export const { ClsModule } = cls;
export const {
  ClsPluginTransactional,
  Transactional,
  TransactionHost,
} = require('@nestjs-cls/transactional');
export const { TransactionalAdapterTypeOrm } = require('@nestjs-cls/transactional-adapter-typeorm');
