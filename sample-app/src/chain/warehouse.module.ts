import { Module } from '@nestjs/common';
import { WarehouseController } from './warehouse.controller.js';

/** It calls nobody, and so needs no RetryModule. */
@Module({ controllers: [WarehouseController] })
export class WarehouseModule {}
